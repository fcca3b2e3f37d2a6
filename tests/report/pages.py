import re

import torch

from trierec.storage import codec


def load(folder):
    return codec.load(folder, torch.device("cpu"))


def text_of(path):
    return " ".join(re.sub(r"<[^>]*>", " ", path.read_text("utf-8").partition("<body>")[2]).split())
