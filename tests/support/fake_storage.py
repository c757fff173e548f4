"""The part of Azure Storage's REST API that the stores use, over a folder."""

import base64
import hashlib
import os
import re
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import unquote

from tests.support.loopback import Reply, Service, storage_error


def _range(request):
    first, last = request.headers["x-ms-range"].removeprefix("bytes=").split("-")
    return int(first), int(last)


def _properties(path):
    found = path.stat()
    return {
        "ETag": f'"{found.st_mtime_ns}"',
        "Last-Modified": formatdate(found.st_mtime, usegmt=True),
        "x-ms-file-last-write-time": f"{datetime.fromtimestamp(found.st_mtime, UTC):%Y-%m-%dT%H:%M:%S.%f}0Z",
    }


def _metadata(request):
    return {name: value for name, value in request.headers.items() if name.lower().startswith("x-ms-meta-")}


def _has_wrong_md5(request):
    return request.headers["Content-MD5"] != base64.b64encode(hashlib.md5(request.body).digest()).decode()


def _download(request, path, metadata):
    size = path.stat().st_size
    if request.method == "HEAD":
        return Reply(headers=_properties(path) | metadata | {"Content-Length": size})
    first, last = _range(request)
    with path.open("rb") as file:
        piece = os.pread(file.fileno(), last - first + 1, first)
    return Reply(206, piece, _properties(path) | {"Content-Range": f"bytes {first}-{first + len(piece) - 1}/{size}"})


class FakeShare(Service):
    def __init__(self, folder):
        super().__init__()
        self.folder, self._ranges, self._metadata = folder, {}, {}
        folder.mkdir()

    @property
    def url(self):
        return f"{self.origin}/models"

    def names(self):
        return sorted(path.name for path in self.folder.iterdir())

    def answer(self, request):
        if request.headers["x-ms-file-request-intent"] != "backup":
            return storage_error(400, "MissingRequiredHeader")
        path, operation = self.folder / request.path.removeprefix("/models").lstrip("/"), request.query.get("comp")
        if operation == "list":
            return self._list(path)
        if request.query.get("restype") == "directory":
            return self._directory(request, path)
        if operation == "rename":
            return self._rename(request, path)
        if (request.method, operation) == ("PUT", None):
            if not path.parent.is_dir():
                return storage_error(404, "ParentNotFound")
            # As on Azure, a new file has its whole size at once.
            path.write_bytes(b"")
            self._ranges[path] = set()
            os.truncate(path, int(request.headers["x-ms-content-length"]))
            return Reply(201, headers=_properties(path))
        if not path.is_file():
            return storage_error(404, "ResourceNotFound")
        if request.method == "DELETE":
            path.unlink()
            return Reply(202)
        if operation == "rangelist":
            ranges = (f"<Range><Start>{first}</Start><End>{last}</End></Range>" for first, last in self._ranges[path])
            body = f"<?xml version='1.0'?><Ranges>{''.join(ranges)}</Ranges>"
            return Reply(body=body.encode(), headers={"Content-Type": "application/xml"})
        if operation == "range":
            return self._write(request, path)
        return _download(request, path, self._metadata.get(path, {}))

    def _write(self, request, path):
        first, last = _range(request)
        if len(request.body) > 4 * 2**20:
            return storage_error(413, "RequestBodyTooLarge")
        if last >= path.stat().st_size or last - first + 1 != len(request.body):
            return storage_error(416, "InvalidRange")
        if _has_wrong_md5(request):
            return storage_error(400, "Md5Mismatch")
        self._ranges[path].add((first, last))
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), request.body, first)
        return Reply(201, headers=_properties(path))

    def _rename(self, request, path):
        if path.exists() and request.headers["x-ms-file-rename-replace-if-exists"] != "true":
            return storage_error(409, "ResourceAlreadyExists")
        (self.folder / unquote(request.headers["x-ms-file-rename-source"].partition("/models/")[2])).replace(path)
        self._metadata[path] = _metadata(request)
        return Reply(headers=_properties(path))

    def _directory(self, request, path):
        if request.method == "PUT":
            path.mkdir()
            return Reply(201, headers=_properties(path))
        if not path.is_dir():
            return storage_error(404, "ResourceNotFound")
        if request.method == "DELETE":
            path.rmdir()
            return Reply(202)
        return Reply(headers=_properties(path))

    def _list(self, folder):
        def entry(path):
            if path.is_dir():
                return f"<Directory><Name>{path.name}</Name><Properties/></Directory>"
            written = _properties(path)["x-ms-file-last-write-time"]
            return (
                f"<File><Name>{path.name}</Name><Properties><Content-Length>{path.stat().st_size}</Content-Length>"
                f"<LastWriteTime>{written}</LastWriteTime>"
                f"<Last-Modified>{_properties(path)['Last-Modified']}</Last-Modified></Properties></File>"
            )

        entries = "".join(map(entry, folder.iterdir()))
        body = (
            f"<?xml version='1.0'?><EnumerationResults ServiceEndpoint='{self.origin}/' ShareName='models' "
            f"DirectoryPath=''><Entries>{entries}</Entries><NextMarker/></EnumerationResults>"
        )
        return Reply(body=body.encode(), headers={"Content-Type": "application/xml"})


class FakeContainer(Service):
    def __init__(self, folder):
        super().__init__()
        self.folder, self._blocks, self._metadata = folder, {}, {}
        folder.mkdir()

    @property
    def url(self):
        return f"{self.origin}/container"

    def names(self):
        return sorted(path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if path.is_file())

    def answer(self, request):
        path = self.folder / request.path.removeprefix("/container").lstrip("/")
        match request.query.get("comp"):
            case "list":
                return self._list(request.query["prefix"])
            case "block":
                if _has_wrong_md5(request):
                    return storage_error(400, "Md5Mismatch")
                self._blocks[path, request.query["blockid"]] = request.body
                return Reply(201)
            case "blocklist":
                ids = re.findall(r"<(?:Latest|Uncommitted)>(.*?)<", request.body.decode())
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b"".join(self._blocks.pop((path, each)) for each in ids))
                self._metadata[path, path.stat().st_mtime_ns] = _metadata(request)
                return Reply(201, headers=_properties(path))
        if not path.is_file():
            return storage_error(404, "BlobNotFound")
        # As on Azure, a blob that is written again loses its metadata.
        reply = _download(request, path, self._metadata.get((path, path.stat().st_mtime_ns), {}))
        reply.headers["x-ms-blob-type"] = "BlockBlob"
        return reply

    def _list(self, prefix):
        blobs = "".join(f"<Blob><Name>{name}</Name></Blob>" for name in self.names() if name.startswith(prefix))
        body = (
            f"<?xml version='1.0'?><EnumerationResults ServiceEndpoint='{self.origin}/' ContainerName='container'>"
            f"<Blobs>{blobs}</Blobs><NextMarker/></EnumerationResults>"
        )
        return Reply(body=body.encode(), headers={"Content-Type": "application/xml"})
