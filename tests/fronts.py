"""A stand-in for a cloud's front door, before a real MinIO: it checks keys, hands out SSO's, and has faults."""

import hashlib
import json
import re
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from urllib.parse import parse_qsl, quote, urlencode

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

KEY, SECRET = "LASTINGKEY", "lasting-secret"
TEMPORARY_S = 5  # how long a temporary key is said to last
START_URL = "https://sso.invalid/start"
EMPTY_PAGE = (
    "<ListBucketResult><IsTruncated>true</IsTruncated><KeyCount>0</KeyCount>"
    "<NextContinuationToken>after-empty-{}</NextContinuationToken></ListBucketResult>"
)


@dataclass(frozen=True)
class Seen:
    method: str
    path: str
    key: str | None  # the access key that it was signed with
    range: str | None


class Front(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, minio):
        super().__init__(("127.0.0.1", 0), Handler)
        self.minio = minio
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self.public = False
        self.only_style = None  # of addressing
        self.empty_pages = False  # one before each page of a listing
        self.ignored_headers = []
        self.cut = lambda seen, size: None  # after how many bytes this answer breaks off
        self.temporary = {}  # each key's expiry
        self.expired = set()
        self.logged_in = True
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up whenever they like."""

    def cut_each_object_once(self):
        broken = set()

        def cut(seen, size):
            if size < 2 or seen.path in broken:
                return None
            broken.add(seen.path)
            return size // 2

        self.cut = cut
        return broken

    def outlast_keys(self):
        """Waits until the temporary keys so far have expired. Only then are they refused, however busy the machine."""
        keys = dict(self.temporary)
        time.sleep(max(max(keys.values(), default=0) - time.time(), 0))
        self.expired |= set(keys)

    def lasting_keys(self):
        return {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": self.url}

    def profile_with_style(self, home, style):
        """A virtual host is at ours.localhost, which takes `with_virtual_host`."""
        (config := home / f"{style}-config").write_text(
            f"[profile styled]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
            f"endpoint_url = http://localhost:{self.server_port}\ns3 =\n  addressing_style = {style}\n"
        )
        return {"AWS_CONFIG_FILE": str(config), "AWS_PROFILE": "styled"}

    def sso_profile(self, home):
        """As `aws sso login` leaves it in this home folder."""
        (cache := home / ".aws/sso/cache").mkdir(parents=True, exist_ok=True)
        login = {"accessToken": "sso-login-token", "expiresAt": "2099-01-01T00:00:00Z"}
        (cache / f"{hashlib.sha1(START_URL.encode()).hexdigest()}.json").write_text(json.dumps(login))
        (config := home / ".aws/config").write_text(
            f"[profile sso]\nsso_start_url = {START_URL}\nsso_region = us-east-1\nsso_account_id = 111122223333\n"
            f"sso_role_name = reader\nregion = us-east-1\nendpoint_url = {self.url}\n"
        )
        return {"AWS_CONFIG_FILE": str(config), "AWS_PROFILE": "sso"}


def with_virtual_host(folder):
    """The start of a command line whose own /etc/hosts has ours.localhost on loopback."""
    (hosts := folder / "hosts").write_text("127.0.0.1 localhost ours.localhost\n")
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        front = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        if path == "/federation/credentials":
            return self.hand_out_keys()
        if path == "/outlast-keys":
            front.outlast_keys()
            return self.answer(200, b"")
        signed = re.search(r"Credential=(\w+)/", self.headers.get("Authorization", ""))
        key = signed and signed[1]
        virtual = self.headers["Host"].startswith("ours.")
        if virtual:
            path = f"/ours{path}"
        front.seen.append(seen := Seen(self.command, path, key, self.headers["Range"]))
        if front.only_style not in (None, "virtual" if virtual else "path"):
            return self.refuse(400, "AddressingStyleNotAllowed")
        if key in front.expired:
            return self.refuse(400, "ExpiredToken")
        if key is None and not (front.public and self.command in ("GET", "HEAD")):
            return self.refuse(403, "AccessDenied")
        if key not in (None, KEY, *front.temporary):
            return self.refuse(403, "InvalidAccessKeyId")
        asked = dict(parse_qsl(query, keep_blank_values=True))
        if front.empty_pages and "list-type" in asked:
            token = asked.pop("continuation-token", "")
            if not token.startswith("after-empty-"):
                return self.answer(200, EMPTY_PAGE.format(token).encode())
            if token := token.removeprefix("after-empty-"):
                asked["continuation-token"] = token
        status, headers, data = self.ask_minio(f"{path}?{urlencode(asked, quote_via=quote)}".rstrip("?"), body)
        is_download = self.command == "GET" and status < 300 and "list-type" not in asked
        return self.answer(status, data, headers, front.cut(seen, len(data)) if is_download else None)

    do_HEAD = do_PUT = do_POST = do_GET

    def ask_minio(self, path, body):
        minio = self.server.minio
        passed = [name for name in ("Range", "If-Match") if name not in self.server.ignored_headers]
        headers = {name: self.headers[name] for name in passed if name in self.headers}
        request = AWSRequest(self.command, f"http://127.0.0.1:{minio.port}{path}", headers, body)
        S3SigV4Auth(Credentials(minio.user, minio.password), "s3", "us-east-1").add_auth(request)
        with closing(HTTPConnection("127.0.0.1", minio.port)) as link:
            link.request(self.command, path, body, dict(request.headers))
            answer = link.getresponse()
            headers = {name: value for name, value in answer.getheaders() if name.lower() != "transfer-encoding"}
            return answer.status, headers, answer.read()

    def hand_out_keys(self):
        front = self.server
        if not front.logged_in:
            return self.answer(401, b"{}", {"x-amzn-ErrorType": "UnauthorizedException"})
        with front.lock:
            key = f"TEMPORARY{len(front.temporary):05}"
            front.temporary[key] = expiry = time.time() + TEMPORARY_S
        keys = {
            "accessKeyId": key,
            "secretAccessKey": f"HIDDEN-{token_hex(8)}",
            "sessionToken": f"HIDDEN-{token_hex(8)}",
        }
        return self.answer(200, json.dumps({"roleCredentials": keys | {"expiration": int(1000 * expiry)}}).encode())

    def refuse(self, status, code):
        self.answer(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def answer(self, status, data, headers=None, cut=None):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(data)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            with suppress(ConnectionError):
                self.wfile.write(data[:cut])
        if cut is not None:
            self.close_connection = True
