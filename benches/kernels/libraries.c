// Other libraries' CBC and HMAC-MD5, for timing only. Keys are all ones, and each packet starts with its IV.

#include <botan/ffi.h>
#include <intel-ipsec-mb.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <string.h>

struct packets {
    uint8_t *bytes;
    size_t count, stride, len;
};

static constexpr size_t BODY_OFFSET = 16;
static uint8_t key[24];

// Each of these prepares its keys when `is_new`, and returns whether all went well.

int openssl(const char *name, int encrypt, int is_new, const struct packets *packets) {
    static EVP_CIPHER_CTX *context;
    static HMAC_CTX *hmac;
    int is_mac = !strcmp(name, "hmac-md5"), ok = 1, len;
    if (is_new) {
        memset(key, 1, sizeof key);
        EVP_CIPHER_CTX_free(context);
        HMAC_CTX_free(hmac);
        context = EVP_CIPHER_CTX_new(), hmac = HMAC_CTX_new();
        const EVP_CIPHER *cipher = strcmp(name, "3des") ? EVP_aes_128_cbc() : EVP_des_ede3_cbc();
        ok = HMAC_Init_ex(hmac, key, 16, EVP_md5(), nullptr) && EVP_CipherInit_ex(context, cipher, nullptr, key, nullptr, encrypt) &&
             EVP_CIPHER_CTX_set_padding(context, 0);
    }
    for (size_t index = 0; index < packets->count; index++) {
        uint8_t *iv = packets->bytes + index * packets->stride, *body = iv + BODY_OFFSET;
        // The chain runs on from packet to packet, which spares OpenSSL the cost of a new IV.
        ok &= is_mac ? HMAC_Init_ex(hmac, nullptr, 0, nullptr, nullptr) && HMAC_Update(hmac, body, packets->len) && HMAC_Final(hmac, iv, nullptr)
                     : EVP_CipherUpdate(context, body, &len, body, packets->len);
    }
    return ok;
}

int botan(const char *name, int encrypt, int is_new, const struct packets *packets) {
    static botan_cipher_t cipher;
    int failed = strcmp(name, "idea");
    if (is_new) {
        memset(key, 1, sizeof key);
        botan_cipher_destroy(cipher);
        uint32_t flags = encrypt ? BOTAN_CIPHER_INIT_FLAG_ENCRYPT : BOTAN_CIPHER_INIT_FLAG_DECRYPT;
        failed |= botan_cipher_init(&cipher, "IDEA/CBC/NoPadding", flags) || botan_cipher_set_key(cipher, key, 16);
    }
    for (size_t index = 0, written, read; index < packets->count; index++) {
        uint8_t *iv = packets->bytes + index * packets->stride, *body = iv + BODY_OFFSET;
        failed |= botan_cipher_start(cipher, iv, 8) ||
                  botan_cipher_update(cipher, BOTAN_CIPHER_UPDATE_FLAG_FINAL, body, packets->len, &written, body, packets->len, &read);
    }
    return !failed;
}

int ipsec_mb(const char *name, int encrypt, int is_new, const struct packets *packets) {
    static IMB_MGR *manager;
    static alignas(64) uint64_t des[16], aes[2][32];
    static const void *triple[3] = {des, des, des};
    if (is_new) {
        memset(key, 1, sizeof key);
        if (!manager) init_mb_mgr_auto(manager = alloc_mb_mgr(0), nullptr);
        IMB_DES_KEYSCHED(manager, des, key);
        IMB_AES_KEYEXP_128(manager, key, aes[1], aes[0]);
    }
    int is_mac = !strcmp(name, "hmac-md5"), is_des = !strcmp(name, "3des");
    size_t done = 0;
    IMB_JOB *job;
    for (size_t index = 0; index < packets->count; index++) {
        uint8_t *iv = packets->bytes + index * packets->stride, *body = iv + BODY_OFFSET;
        job = IMB_GET_NEXT_JOB(manager);
        job->src = job->dst = body;
        job->chain_order = encrypt ? IMB_ORDER_CIPHER_HASH : IMB_ORDER_HASH_CIPHER;
        job->cipher_mode = is_mac ? IMB_CIPHER_NULL : is_des ? IMB_CIPHER_DES3 : IMB_CIPHER_CBC;
        job->cipher_direction = encrypt ? IMB_DIR_ENCRYPT : IMB_DIR_DECRYPT;
        job->enc_keys = is_des ? (const void *)triple : aes[1];
        job->dec_keys = is_des ? (const void *)triple : aes[0];
        job->key_len_in_bytes = is_des ? 24 : 16;
        job->iv = job->auth_tag_output = iv;
        job->iv_len_in_bytes = is_des ? 8 : 16;
        job->cipher_start_src_offset_in_bytes = job->hash_start_src_offset_in_bytes = 0;
        job->msg_len_to_cipher_in_bytes = job->msg_len_to_hash_in_bytes = packets->len;
        job->hash_alg = is_mac ? IMB_AUTH_MD5 : IMB_AUTH_NULL;
        job->auth_tag_output_len_in_bytes = 12;
        job->u.HMAC._hashed_auth_key_xor_ipad = job->u.HMAC._hashed_auth_key_xor_opad = key;
        for (job = IMB_SUBMIT_JOB_NOCHECK(manager); job; job = IMB_GET_COMPLETED_JOB(manager))
            done += job->status == IMB_STATUS_COMPLETED;
    }
    while ((job = IMB_FLUSH_JOB(manager))) done += job->status == IMB_STATUS_COMPLETED;
    return done == packets->count;
}
