"""As much of the HTTP interfaces of GCS and S3 as their clients use here."""

import contextlib
import email.utils
import io
import itertools
import json
import re
import socket
import uuid
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape, unescape


def _unchunked(stream):
    data = b""
    while size := int(stream.readline().split(b";")[0], 16):
        data += stream.read(size)
        stream.readline()
    while stream.readline().strip():  # Trailers.
        pass
    return data


def _two_parts(body):
    boundary = body.partition(b"\r\n")[0]
    parts = (b"\r\n" + body).split(b"\r\n" + boundary)[1:3]
    return (part.partition(b"\r\n\r\n")[2] for part in parts)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def serve(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query, keep_blank_values=True))
        if "chunked" in self.headers.get("Transfer-Encoding", ""):
            self.body = _unchunked(self.rfile)
        else:
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind, name = self.classify(url.path)
        self.request_made, self.fault = self.server.note(kind, name)
        if self.fault == "drop":
            self.hang_up()
        elif isinstance(self.fault, int):
            self.refuse(self.fault)
        elif kind == "bucket":
            self.refuse(403)
        elif kind in ("stat", "read") and name not in self.server.objects:
            self.refuse(404)
        else:
            getattr(self, f"on_{kind}")(name)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def hang_up(self):
        self.close_connection = True
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def answer(self, body=b"", status=200, **headers):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for key, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(key.replace("_", "-"), str(value))
        self.end_headers()
        if self.fault == "cut":
            self.wfile.write(body[: len(body) // 2])
            self.hang_up()
        elif self.command != "HEAD":
            self.wfile.write(body)

    def put_if(self, name, data, generation):
        """Stores an object, or refuses to. The generation 0 stands for no object."""
        with self.server.lock:
            found = self.server.objects.get(name)
            matches = generation == (found.generation if found else 0)
            if matches:
                self.server.put(name, data)
        if not matches:
            self.refuse(412)
        elif self.fault == "unanswered":
            self.hang_up()
        else:
            self.stored(name)

    def on_read(self, name):
        own = self.server.objects[name]
        if own.unpacked is not None:
            transformed = {"x-guploader-response-body-transformations": "gunzipped"}
            return self.answer(own.unpacked, **transformed)
        asked = re.fullmatch(
            r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-")
        )
        first, last = int(asked[1]), int(asked[2] or len(own.data))
        data = memoryview(own.data)[first : last + 1]
        self.request_made.size = len(data)
        if self.fault == "short":
            data = data[: len(data) // 2]
        if "Range" not in self.headers:
            return self.answer(data)
        place = f"bytes {first}-{first + len(data) - 1}/{len(own.data)}"
        return self.answer(data, 206, Content_Range=place)


class Gcs(_Handler):
    def classify(self, path):
        self.rest = path.partition("/b/bucket")[2]
        name = unquote(self.rest[len("/o/") :])
        if path.startswith("/upload"):
            if self.query.get("uploadType") == "multipart":
                self.body, self.content = _two_parts(self.body)
            return "write", self.query.get("name") or json.loads(self.body)["name"]
        if "/rewriteTo/" in self.rest:
            return "copy", unquote(self.rest.rpartition("/")[2])
        if not self.rest.startswith("/o"):
            return "bucket", ""
        if not name:
            return "list", self.query.get("prefix", "")
        if self.command == "DELETE":
            return "delete", name
        return "read" if self.query.get("alt") == "media" else "stat", name

    def refuse(self, status):
        error = {"error": {"code": status, "message": f"Status {status}"}}
        self.answer(json.dumps(error), status)

    def described(self, name, own=None):
        own = own or self.server.objects[name]
        encoding = {} if own.unpacked is None else {"contentEncoding": "gzip"}
        return encoding | {
            "bucket": "bucket",
            "name": name,
            "size": str(len(own.data)),
            "generation": str(own.generation),
            "timeCreated": own.iso_time,
            "updated": own.iso_time,
        }

    def on_stat(self, name):
        self.answer(json.dumps(self.described(name)))

    stored = on_stat

    def on_list(self, prefix):
        objects, folders, token = self.server.page(
            prefix, self.query.get("delimiter"), self.query.get("pageToken", "")
        )
        page = {"items": list(itertools.starmap(self.described, objects.items()))}
        page |= {"prefixes": folders} | ({"nextPageToken": token} if token else {})
        self.answer(json.dumps(page))

    def on_write(self, name):
        uploads = self.server.uploads
        if "ifGenerationMatch" in self.query:
            return self.put_if(name, self.content, int(self.query["ifGenerationMatch"]))
        if self.command == "POST":
            upload = uuid.uuid4().hex
            uploads[upload] = bytearray()
            place = f"{self.path}&name={quote(name)}&upload_id={upload}"
            return self.answer("{}", Location=self.server.endpoint + place)
        data = uploads[self.query["upload_id"]]
        place = re.fullmatch(r"bytes (\d+)?\S*/(\S+)", self.headers["Content-Range"])
        if place[1]:
            data[int(place[1]) :] = self.body
        if place[2] == "*":
            held = {"Range": f"bytes=0-{len(data) - 1}"} if data else {}
            return self.answer(status=308, **held)
        self.server.put(name, bytes(data))
        return self.on_stat(name)

    def on_copy(self, name):
        source = self.server.objects.get(unquote(self.rest.split("/")[2]))
        if source is None:
            return self.refuse(404)
        self.server.put(name, source.data)
        return self.answer(json.dumps({"done": True, "resource": self.described(name)}))

    def on_delete(self, name):
        if self.server.objects.pop(name, None) is None:
            return self.refuse(404)
        return self.answer(status=204)


def _xml(tag, *inside, **members):
    elements = (
        f"<{key}>{escape(str(value))}</{key}>" for key, value in members.items()
    )
    return f"<{tag}>{''.join([*elements, *inside])}</{tag}>"


class S3(_Handler):
    def classify(self, path):
        name = unquote(path[len("/bucket/") :])
        if "delete" in self.query or self.command == "DELETE":
            return "delete", name
        if "list-type" in self.query:
            return "list", self.query.get("prefix", "")
        if not name:
            return "bucket", ""
        if "x-amz-copy-source" in self.headers:
            return "copy", name
        return {"HEAD": "stat", "GET": "read"}.get(self.command, "write"), name

    def refuse(self, status):
        codes = {400: "InvalidRequest", 403: "AccessDenied", 404: "NoSuchKey"}
        codes |= {409: "ConditionalRequestConflict", 412: "PreconditionFailed"}
        code = codes.get(status, "SlowDown")
        self.answer(_xml("Error", Code=code, Message=f"Status {status}"), status)

    def on_stat(self, name):
        own = self.server.objects[name]
        self.answer(
            Content_Length=len(own.data),
            ETag=f'"{own.generation}"',
            Last_Modified=email.utils.format_datetime(own.time, usegmt=True),
        )

    def on_list(self, prefix):
        objects, folders, token = self.server.page(
            prefix,
            self.query.get("delimiter"),
            self.query.get("continuation-token", ""),
        )
        entries = [
            _xml("Contents", Key=name, Size=len(own.data), LastModified=own.iso_time)
            for name, own in objects.items()
        ]
        entries += [_xml("CommonPrefixes", Prefix=name) for name in folders]
        more = {"IsTruncated": "true", "NextContinuationToken": token} if token else {}
        self.answer(_xml("ListBucketResult", *entries, KeyCount=len(entries), **more))

    def on_write(self, name):
        uploads, data = self.server.uploads, self.body
        if "aws-chunked" in self.headers.get("Content-Encoding", ""):
            data = _unchunked(io.BytesIO(data))
        if "uploads" in self.query:
            upload = uuid.uuid4().hex
            uploads[upload] = {}
            return self.answer(_xml("InitiateMultipartUploadResult", UploadId=upload))
        if "partNumber" in self.query:
            uploads[self.query["uploadId"]][int(self.query["partNumber"])] = data
            return self.answer(ETag='"part"')
        if "uploadId" in self.query:
            parts = sorted(uploads[self.query["uploadId"]].items())
            self.server.put(name, b"".join(part for _, part in parts))
            return self.answer(_xml("CompleteMultipartUploadResult", Key=name))
        if "If-Match" in self.headers:
            return self.put_if(name, data, int(self.headers["If-Match"].strip('"')))
        if "If-None-Match" in self.headers:
            return self.put_if(name, data, 0)
        self.server.put(name, data)
        return self.stored(name)

    def stored(self, name):
        self.answer(ETag='"whole"')

    def on_copy(self, name):
        path = unquote(self.headers["x-amz-copy-source"])
        source = self.server.objects.get(path.partition("bucket/")[2])
        if source is None or len(source.data) > self.server.largest_copy:
            return self.refuse(400 if source else 404)
        self.server.put(name, source.data)
        return self.answer(_xml("CopyObjectResult", ETag='"copy"'))

    def on_delete(self, name):
        keys = re.findall(r"<Key>(.*?)</Key>", self.body.decode())
        for key in [name, *map(unescape, keys)]:
            self.server.objects.pop(key, None)
        if keys:
            return self.answer(_xml("DeleteResult"))
        return self.answer(status=204)
