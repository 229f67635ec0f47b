"""gcp-storage-emulator on loopback, with the bucket `bucket`. Usage: gcs_emulator.py PORT

It ignores `ifGenerationMatch`, so that is added here for uploads of one request. It
serves one request at a time, which makes the check and the write one step.
"""

import sys
import threading
from http import HTTPStatus

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects

upload = objects._multipart_upload


def upload_if_generation_matches(request, response, storage):
    try:
        name = request.data["meta"]["name"]
        found = storage.get_file_obj(request.params["bucket_name"], name)["generation"]
    except NotFound:
        found = "0"
    if request.query.get("ifGenerationMatch", [found]) == [found]:
        upload(request, response, storage)
    else:
        response.status = HTTPStatus.PRECONDITION_FAILED


objects._multipart_upload = upload_if_generation_matches
server.create_server(
    "127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket"
).start()
threading.Event().wait()
