"""The SigV4 signer against botocore's."""

import json
import random
from urllib.parse import quote

from support.needs import missing

CHARACTERS = "abzAZ09-._~ +%=&?#/\\:;,@$'\"<>*()[]{}|^`!\x01\x7féß日本😀"
FRAGMENTS = ["//", "/./", "/../", "%20", "%2F", " ", "d=1/x"]


def awkward(rng, longest=12):
    return "".join(rng.choices([*CHARACTERS, *FRAGMENTS], k=rng.randint(0, longest)))


def generate(rng):
    """The fields that tests/driver/sign.c takes."""
    date = f"20{rng.randint(24, 25)}1231T2359{rng.randrange(60):02}Z"
    payload = rng.choice(["UNSIGNED-PAYLOAD", rng.randbytes(32).hex()])
    headers = {"x-amz-date": date, "host": "127.0.0.1:9", "x-amz-content-sha256": payload}
    for _ in range(rng.randrange(5)):
        name = "x-amz-meta-" + "".join(rng.choices("ab-_1", k=rng.randint(1, 3)))
        headers[name] = "".join(rng.choices('ab ,;="\t  é', k=rng.randrange(12)))
    names = rng.choices(["a", "a-b", "a1", "A", "prefix", "uploadId", "é"], k=rng.randrange(5))
    query = [quote(n) + rng.choice(["", "=", "=" + quote(awkward(rng), "")]) for n in names]
    return [
        rng.choice(["GET", "PUT", "HEAD", "POST", "DELETE"]),
        quote("/" + awkward(rng, 40)),
        "&".join(query),
        payload,
        date,
        rng.choice(["us-east-1", "eu-west-3"]),
        rng.choice(["s3", "sts"]),
        "AKIDEXAMPLE",
        "s/+" * 10 + rng.choice(["a", "b", "c" * 30, "c" * 31, "d" * 200]),
        headers,
    ]


def signed_by_botocore(fields):
    try:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials
    except ImportError:
        missing("botocore is not installed")
    method, path, query, _, date, region, service, key, secret, headers = fields
    request = AWSRequest(method, f"http://{headers['host']}{path}?{query}", headers)
    request.context["timestamp"] = date
    signer = S3SigV4Auth(Credentials(key, secret), service, region)
    to_sign = signer.string_to_sign(request, signer.canonical_request(request))
    return (
        f"AWS4-HMAC-SHA256 Credential={signer.scope(request)}, "
        f"SignedHeaders={signer.signed_headers(signer.headers_to_sign(request))}, "
        f"Signature={signer.signature(to_sign, request)}"
    )


def test_signatures_match_botocore(program):
    rng = random.Random(4)
    requests = [generate(rng) for _ in range(2000)]
    output = program("tests/driver/sign")(input=json.dumps(requests).encode()).stdout
    for fields, ours in zip(requests, output.decode().splitlines(), strict=True):
        assert ours == signed_by_botocore(fields), fields
