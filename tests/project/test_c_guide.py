"""The examples in docs/c-api.md compile, run, and print what the page says."""

import re
import subprocess


def test_the_examples(pytestconfig, build, bucket, tmp_path):
    page = (pytestconfig.rootpath / "docs/c-api.md").read_text()
    code = "\n".join(re.findall(r"```c\n(.*?)```", page, re.DOTALL))
    (expected,) = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    (tmp_path / "guide.c").write_text(code.replace("s3://bucket/", bucket.url()))
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{pytestconfig.rootpath}/include"]
    library = [f"-L{build}", f"-Wl,-rpath,{build}", "-lobjlane"]
    subprocess.run(["cc", *flags, "guide.c", "-o", "guide", *library], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "guide"], text=True) == expected
