"""Records the outputs of the encoders' reference implementations, for `test_encoders.py`.

uv run --no-project --with torch,transformers,timm,pillow python tests/models/reference.py
"""

import json
from pathlib import Path

import numpy as np

REFERENCE_PATH = Path(__file__).with_name("reference.json")
TEXTS = ["a photo of spaghetti with tomato sauce.", "people eating a meal at a table"]
CHANNEL_STRIDE = 8  # Every eighth value keeps the record small.


def make_test_images():
    """Return two uint8 images with detail at several scales, which are the same on every machine."""
    y, x = np.mgrid[:224, :224]
    stripes = np.stack([(3 * x + y) % 256, (x * y // 40) % 256, (x // 16 + y // 9) % 2 * 200], -1)
    rings = np.stack([((x - 90) ** 2 + (y - 130) ** 2) // step % 256 for step in (11, 47, 90)], -1)
    return np.stack([stripes, rings]).astype(np.uint8)


def main():
    import timm
    import torch
    import transformers

    pixels = torch.tensor(make_test_images()).permute(0, 3, 1, 2) / 255
    name, revision = "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
    siglip = transformers.AutoModel.from_pretrained(name, revision=revision).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision)
    tokens = tokenizer(TEXTS, padding="max_length", max_length=64, return_tensors="pt").input_ids
    mobilenet = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(mobilenet.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    dino = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    with torch.no_grad():
        dino_input = torch.nn.functional.interpolate((pixels - mean) / std, 196, mode="bilinear")
        vision = siglip.vision_model(pixels * 2 - 1)
        outputs = {
            "patch": vision.last_hidden_state[:, 3 * 14 + 9],
            "image": torch.nn.functional.normalize(vision.pooler_output),
            "text": torch.nn.functional.normalize(siglip.text_model(tokens).pooler_output),
            "dino": dino(dino_input).last_hidden_state[:, 1 + 3 * 14 + 9],
            "mobilenet": mobilenet((pixels - mean) / std),
        }
    record = {key: value[:, ::CHANNEL_STRIDE].double().numpy().round(6).tolist() for key, value in outputs.items()}
    REFERENCE_PATH.write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
