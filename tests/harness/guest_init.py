"""Process 1 of the user-mode-linux guest: runs one shell script for each TCP connection."""

import json
import socket
import subprocess
import sys

UDP_ENCAP = 100
UDP_ENCAP_ESPINUDP = 2


def main(address: str, port: int, terminates_esp: bool) -> None:
    # The kernel decapsulates ESP only on a UDP port whose socket has UDP_ENCAP set.
    encapsulation_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    encapsulation_socket.setsockopt(socket.IPPROTO_UDP, UDP_ENCAP, UDP_ENCAP_ESPINUDP)
    if terminates_esp:
        encapsulation_socket.bind((address, 4500))
    listener = socket.create_server((address, port))
    print("guest ready", flush=True)
    while True:
        with listener.accept()[0] as connection, connection.makefile() as request:
            result = subprocess.run(
                ["/bin/sh", "-ec", request.read()], capture_output=True, text=True, check=False
            )
            connection.sendall(
                json.dumps([result.returncode, result.stdout + result.stderr]).encode()
            )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "1")
