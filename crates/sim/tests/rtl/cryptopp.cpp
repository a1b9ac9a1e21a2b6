// Reads lines of a key and blocks, in hex, and prints each line's blocks under Crypto++'s MARS.
#include <crypto++/mars.h>

#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

static std::vector<CryptoPP::byte> parse_hex(const std::string &hex) {
    std::vector<CryptoPP::byte> bytes;
    for (size_t offset = 0; offset < hex.size(); offset += 2)
        bytes.push_back(std::stoi(hex.substr(offset, 2), nullptr, 16));
    return bytes;
}

int main() {
    for (std::string key_hex, blocks_hex; std::cin >> key_hex >> blocks_hex;) {
        auto key = parse_hex(key_hex), blocks = parse_hex(blocks_hex);
        CryptoPP::MARS::Encryption mars(key.data(), key.size());
        for (size_t offset = 0; offset < blocks.size(); offset += 16) mars.ProcessBlock(&blocks[offset]);
        for (auto byte : blocks) std::printf("%02x", byte);
        std::printf("\n");
    }
}
