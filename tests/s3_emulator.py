"""moto's S3 on loopback. Usage: s3_emulator.py PORT

moto checks `If-Match` and `If-None-Match`, but another thread may write between its check
and its write. A lock makes them one step, as they are on S3.
"""

import sys
import threading

from moto.s3.responses import S3Response
from moto.server import main

put, lock = S3Response.put_object, threading.Lock()


def put_in_one_step(response):
    with lock:
        return put(response)


S3Response.put_object = put_in_one_step
main(["-H", "127.0.0.1", "-p", sys.argv[1]])
