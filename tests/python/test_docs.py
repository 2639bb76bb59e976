"""The examples in docs/python.md run as they are written."""

import re


def test_the_examples(pytestconfig, bucket):
    page = (pytestconfig.rootpath / "docs/python.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code.replace("s3://bucket/", bucket.url()), {})
    assert {"one.safetensors", "model/model.safetensors.index.json", "joined"} <= set(bucket.keys())
