"""Writes some public photos to a folder, and prints what ResNet-18 makes of each under PyTorch."""

import json
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from skimage import data

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
found = {}
for name in ["astronaut", "cat", "coffee", "rocket"]:
    photo = Image.fromarray(getattr(data, name)())
    photo.save(Path(sys.argv[1]) / f"{name}.png")
    with torch.no_grad():
        found[name] = model(prepare(photo)[None])[0].softmax(0).tolist()
print(json.dumps(found))
