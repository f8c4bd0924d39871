"""Trains a small GPT-2 with transformers alone: python train_elsewhere.py FOLDER [STEPS]

Its examples look like `3>1;0>4;1>2;4>5?0:5=0>4>5.`, which are edges, a query and a path.
"""

import json
import random
import re
import sys
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel

NODES = 8
TOKENS = [*map(str, range(NODES)), ">", ";", "?", ":", "=", "."]
ID = {token: number for number, token in enumerate(TOKENS)}


def example(rng, edges):
    """A random tree, and a path of one or two edges in it."""
    nodes = rng.sample(range(NODES), edges + 1)
    parent = {node: rng.choice(nodes[:place]) for place, node in enumerate(nodes) if place}
    path = [rng.choice(nodes[1:])]
    while path[0] in parent and len(path) < 3:
        path.insert(0, parent[path[0]])
    listed = ";".join(f"{parent[node]}>{node}" for node in rng.sample(list(parent), edges))
    return f"{listed}?{path[0]}:{path[-1]}={'>'.join(map(str, path))}."


def batch(rng, edges, size=64):
    rows = [
        [ID[token] for token in re.findall(r"\d+|\D", example(rng, edges))] for _ in range(size)
    ]
    ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, -100)
    labels = ids.clone()
    labels[:, : rows[0].index(ID["="]) + 1] = -100  # only the answer is learned
    return {"input_ids": ids.clamp(min=0), "labels": labels}


def main(folder, steps=2500, edges=6):
    torch.manual_seed(0)
    rng = random.Random(0)
    shape = {"n_embd": 64, "n_layer": 3, "n_head": 2, "n_positions": 48}
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    ids = {"vocab_size": len(TOKENS), "bos_token_id": None, "eos_token_id": ID["."]}
    model = GPT2LMHeadModel(GPT2Config(**shape, **no_dropout, **ids, initializer_range=0.1))
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, (0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, steps, cycle_momentum=False)
    for _ in range(steps):
        model(**batch(rng, edges)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.save_pretrained(folder)
    Path(folder, "vocab.json").write_text(json.dumps(ID))
    Path(folder, "test.txt").write_text("".join(f"{example(rng, edges)}\n" for _ in range(2000)))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
