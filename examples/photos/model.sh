#!/bin/sh
# Downloads ResNet-18 as timm trained it (Apache-2.0), and the names of its classes, into .build/model.
set -eu
cd "$(dirname "$0")"
[ ! -d .build/model ] || exit 0
tools="${XDG_CACHE_HOME:-$HOME/.cache}/cloister/huggingface"
if [ ! -x "$tools/bin/hf" ]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check huggingface_hub
fi
mkdir -p .build/download
"$tools/bin/hf" download --quiet timm/resnet18.a1_in1k model.safetensors --local-dir .build/download >&2
"$tools/bin/hf" download --quiet microsoft/resnet-50 config.json --local-dir .build/download >&2
rm -r .build/download/.cache
mv .build/download .build/model
