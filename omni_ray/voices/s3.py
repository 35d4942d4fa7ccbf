"""The file operations of the voice store on S3, in as few requests as its API allows.

s3fs brings the credentials, settings and connections. Its own `ls` and `exists` are not used:
they take several requests, and mistake a missing bucket for an empty one.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from botocore import exceptions as boto

from omni_ray.errors import StoreFailed
from omni_ray.voices.files import FileInfo, Files

CLIENT_DEFAULTS = {
    # With botocore's own retries, the deadline would pass before a refused connection is reported.
    "retries": {"mode": "standard", "total_max_attempts": 2},
    "max_pool_connections": 32,
}
BAD_CREDENTIALS = "S3 rejected the credentials; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
CAUSES = {
    "NoSuchBucket": "its S3 bucket does not exist; create it, or correct args.voice_store",
    "InvalidAccessKeyId": BAD_CREDENTIALS,
    "SignatureDoesNotMatch": BAD_CREDENTIALS,
    "ExpiredToken": "the S3 credentials have expired",
    "AccessDenied": "S3 denied access; allow s3:ListBucket, GetObject, PutObject and DeleteObject",
}


class _NotImplemented(StoreFailed):
    """The server lacks a feature of S3."""


class S3Files(Files):
    """Files on S3. A request is cancelled after `timeout` seconds, which frees its thread."""

    def __init__(self, fs: Any, timeout: float) -> None:
        super().__init__(fs)
        self._timeout = timeout
        fs.config_kwargs = CLIENT_DEFAULTS | fs.config_kwargs
        fs.max_concurrency = 1  # or else each read first asks for the size

    def listing(self, folder: str) -> list[FileInfo]:
        return self._with_prefix(f"{folder}/")

    def read(self, path: str, limit: int | None = None) -> bytes:
        with _translated():
            return bytes(self._fs.cat_file(path, end=limit, timeout=self._timeout))

    def exists(self, path: str) -> bool:
        # Not by HEAD, whose errors have no body to name their cause.
        return any(file.path == path for file in self._with_prefix(path))

    def create(self, path: str, data: bytes) -> None:
        if self.exists(path):  # some S3-compatible servers ignore the condition, and some refuse it
            raise FileExistsError
        bucket, key, _ = self._fs.split_path(path)
        try:
            self._call("put_object", Bucket=bucket, Key=key, Body=data, IfNoneMatch="*")
        except _NotImplemented:
            self._call("put_object", Bucket=bucket, Key=key, Body=data)

    def replace(self, path: str, data: bytes) -> None:
        bucket, key, _ = self._fs.split_path(path)
        self._call("put_object", Bucket=bucket, Key=key, Body=data)

    def delete(self, path: str) -> None:
        bucket, key, _ = self._fs.split_path(path)
        with suppress(FileNotFoundError):
            self._call("delete_object", Bucket=bucket, Key=key)

    def _with_prefix(self, path: str) -> list[FileInfo]:
        bucket, prefix, _ = self._fs.split_path(path)
        query = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/"}
        files = []
        while True:
            page = self._call("list_objects_v2", **query)
            for item in page.get("Contents", ()):
                files.append(FileInfo(f"{bucket}/{item['Key']}", item["Size"], item["ETag"]))
            if not page["IsTruncated"]:
                return files
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _call(self, operation: str, **parameters: Any) -> Any:
        with _translated():
            return self._fs.call_s3(operation, timeout=self._timeout, **parameters)


@contextmanager
def _translated() -> Iterator[None]:
    """Name an error's cause. S3's own messages are left out, as they quote accounts and keys."""
    failed = "the voice store failed"
    try:
        yield
    except (boto.NoCredentialsError, boto.PartialCredentialsError) as error:
        remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the gateway a role"
        raise StoreFailed(f"{failed}: it has no S3 credentials; {remedy}") from error
    except boto.ConnectionError as error:
        problem = f"its S3 server cannot be reached ({type(error).__name__})"
        raise StoreFailed(f"{failed}: {problem}") from error
    except OSError as error:
        if not isinstance(cause := error.__cause__, boto.ClientError):
            raise
        match code := cause.response["Error"].get("Code"):
            case "NoSuchKey":
                raise FileNotFoundError from error
            case "PreconditionFailed":
                raise FileExistsError from error
            case "NotImplemented":
                raise _NotImplemented(f"{failed}: S3 answered {code}") from error
        raise StoreFailed(f"{failed}: {CAUSES.get(code, f'S3 answered {code}')}") from error
