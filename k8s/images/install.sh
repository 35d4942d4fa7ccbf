#!/bin/sh
# What the three images have in common. Run as root, from the project's folder.
set -eu

# KubeRay's start command and probes use these.
PROGRAMS="bash grep wget"
apt-get update
apt-get install --yes --no-install-recommends ca-certificates $PROGRAMS

# On a GPU, Triton compiles a launcher for each kernel at run time, against Python's headers.
if [ -n "${FOR_GPU:-}" ]; then
    apt-get install --yes --no-install-recommends gcc libc6-dev
    include=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
    version=$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')
    [ -f "$include/Python.h" ] || apt-get install --yes --no-install-recommends "python$version-dev"
    echo '#include <Python.h>' | gcc -fsyntax-only -I "$include" -x c -
fi
rm -rf /var/lib/apt/lists/*

# vLLM's image has only `python3`. Scripts, and Ray's job commands, say `python`.
python=$(command -v python3)
command -v python || ln -s "$python" /usr/local/bin/python

python3 -m pip install --no-cache-dir uv
uv_install() {
    python3 -m uv pip install --python "$python" --break-system-packages --no-cache "$@"
}

# A GPU image's own builds stay, whatever versions we or torch pin: vLLM's has a newer NCCL than
# torch asks for. `--override` replaces UV_OVERRIDE, so that variable's files are included.
python3 -m pip list --format=freeze \
    | grep -iE '^(torch|torchvision|torchaudio|triton|vllm|nvidia[-_]nccl[^=]*)==' \
    > /tmp/kept.txt || true
for file in ${UV_OVERRIDE:-}; do echo "--requirement $file"; done >> /tmp/kept.txt
uv_install --override /tmp/kept.txt "$@"
# Only for the speaker encoder's weights, which a pod would otherwise download at first use.
uv_install --no-deps resemblyzer==0.1.4

# The server's user cannot save bytecode, so each process would compile its imports anew. That
# includes the standard library, whose bytecode Python's own images remove. Some packages hold
# files for other versions of Python, which fail to compile.
folders=$(python3 -c 'import sysconfig; print(*map(sysconfig.get_path, ["stdlib", "purelib"]))')
python3 -W ignore -m compileall -qq -j0 -x '/tests?/' $folders || true

# Torch's compiler wants a user with a name.
getent passwd 1000 || useradd --uid 1000 --no-create-home omni
install --directory --owner 1000 /home/omni /data/models /data/voices
