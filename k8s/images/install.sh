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

# A GPU image's own builds stay, whatever versions we pin.
python3 -m pip install --no-cache-dir uv
python3 -m pip list --format=freeze | grep -iE '^(torch|torchvision|torchaudio|triton|vllm)==' \
    > /tmp/kept.txt || true
# The server's user cannot save bytecode there, so each process would compile its imports anew.
python3 -m uv pip install --system --break-system-packages --no-cache --compile-bytecode \
    --override /tmp/kept.txt "$@"
# Only for the speaker encoder's weights, which a pod would otherwise download at first use.
python3 -m uv pip install --system --break-system-packages --no-cache --no-deps resemblyzer==0.1.4

# Torch's compiler wants a user with a name.
getent passwd 1000 || useradd --uid 1000 --no-create-home omni
install --directory --owner 1000 /home/omni /data/models /data/voices
