"""STS, a container's credential endpoint and EC2's metadata service, on one loopback port."""

import collections
import copy
import hashlib
import json
import time
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import parse_qsl

from support.scripted import ScriptedServer, check_signature
from support.store import Reply, S3Error

# Every secret that the tests make holds this, so that one search finds any leak.
SECRET = "hunter2-hunter2"
METADATA_TOKEN = f"{SECRET}-metadata"
ROLES = "/latest/meta-data/iam/security-credentials/"
TOLERATED_SKEW = 900


def signer(request):
    """The access key id that signed a request, or None."""
    return (
        request.headers.get("authorization", "").partition("Credential=")[2].split("/")[0] or None
    )


def is_skewed(request, clock_offset):
    signed = datetime.strptime(request.headers["x-amz-date"], "%Y%m%dT%H%M%S%z")
    return abs(signed.timestamp() - time.time() - clock_offset) > TOLERATED_SKEW


def date_header(clock_offset):
    return {"Date": formatdate(time.time() + clock_offset, usegmt=True)}


def check_sts_signature(request):
    """Unlike S3, STS signs the body's hash without sending it as a header."""
    signed = copy.copy(request)
    signed.headers = ImpliedHash(request.headers)
    signed.headers.digest = hashlib.sha256(request.body).hexdigest()
    check_signature(signed, SECRET)


class ImpliedHash(dict):
    def __missing__(self, name):
        assert name == "x-amz-content-sha256"
        return self.digest


def sts_error(status, code, message="scripted"):
    return Reply.xml("ErrorResponse", [("Error", [("Code", code), ("Message", message)])], status)


class IdentityServer(ScriptedServer):
    """Names each key after where it came from, and counts: "instance-1", "instance-2".

    A role's key also names who assumed it: "admin(base)-1". Rules can match any request with "*".
    """

    def __init__(self, tls=None):
        super().__init__(tls)
        self.secret_key = SECRET
        self.lifetime = 3600
        self.clock_offset = 0
        self.requires_token = True  # IMDSv2 only
        self.issued = collections.Counter()
        self.forms = []  # of the calls to STS

    def _answer(self, request):
        def serve():
            reply = self._sts(request) if request.method == "POST" else self._metadata(request)
            reply.headers |= date_header(self.clock_offset)
            return reply

        request.server = self
        _ = request.body
        action = self._action_for(request)
        return action(request, serve) if action else serve()

    def _issue(self, name, token_field):
        self.issued[name] += 1
        key = f"{name}-{self.issued[name]}"
        expiry = datetime.fromtimestamp(time.time() + self.clock_offset + self.lifetime, UTC)
        return {
            "AccessKeyId": key,
            "SecretAccessKey": SECRET,
            token_field: f"{SECRET}+/={key}",
            "Expiration": expiry.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }

    def _sts(self, request):
        form = dict(parse_qsl(request.body.decode()))
        self.forms.append(form)
        action = form["Action"]
        assert form["Version"] == "2011-06-15"
        assert form["RoleSessionName"]
        if action == "AssumeRole":
            if is_skewed(request, self.clock_offset):
                return sts_error(403, "SignatureDoesNotMatch", "Signature expired")
            try:
                check_sts_signature(request)
            except S3Error as error:
                return sts_error(*error.args)
            assert "/sts/aws4_request" in request.headers["authorization"]
        else:
            assert "authorization" not in request.headers
        name = f"{form['RoleArn'].rpartition('/')[2]}({signer(request) or 'web'})"
        keys = list(self._issue(name, "SessionToken").items())
        return Reply.xml(f"{action}Response", [(f"{action}Result", [("Credentials", keys)])])

    def _metadata(self, request):
        if request.path == "/container":
            return Reply(body=json.dumps(self._issue("container", "Token")).encode())
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            assert 0 < int(request.headers["x-aws-ec2-metadata-token-ttl-seconds"]) <= 21600
            return Reply(body=METADATA_TOKEN.encode())
        token = request.headers.get("x-aws-ec2-metadata-token")
        if self.requires_token and token != METADATA_TOKEN:
            return Reply(401)
        if request.path == ROLES:
            return Reply(body=b"trainer")
        if request.path == ROLES + "trainer":
            document = {"Code": "Success"} | self._issue("instance", "Token")
            return Reply(body=json.dumps(document).encode())
        return Reply(404)
