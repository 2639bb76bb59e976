#!/usr/bin/env bash
# run.sh [PYTEST_ARGUMENT...]: installs vLLM (several GB) and this checkout into an environment of
# their own, and checks the plug-in there. VLLM_VERSION chooses another release.
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/../../scripts/common.sh"

scripts/setup.sh build developer servers python
environment=$tools/vllm
[[ -x $environment/bin/pip ]] || "$python" -m venv "$environment"
"$environment/bin/pip" install -q --no-compile "vllm==${VLLM_VERSION:-0.35.0}" boto3 pytest pytest-timeout
"$environment/bin/pip" install -q --force-reinstall --no-deps .
exec "$environment/bin/python" -m pytest -q -o pythonpath=tests tests/vllm/check.py "$@"
