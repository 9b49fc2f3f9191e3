"""A checkpoint: a JSON manifest beside safetensors weights. Loading one runs none of its content."""

import hashlib
from dataclasses import dataclass, fields
from pathlib import Path

import msgspec
import numpy as np
import safetensors.torch
import torch

from detector.errors import CheckpointError, InputError
from detector.models.manifest import MANIFEST, SAMPLE, WEIGHTS, Manifest, read_manifest
from detector.networks import build_network
from detector.networks.network import Network

_REFERENCE = "reference."


@dataclass(frozen=True)
class Reference:
    """Benign training windows, as the anchor of everything that adapts."""

    mean: np.ndarray
    """(features,) of window means, by the baseline scaler."""
    covariance: np.ndarray
    """(features, features)."""
    norm_inputs: np.ndarray
    """(2, channels): mean and variance of the input of every BatchNorm layer."""


@dataclass(frozen=True)
class Checkpoint:
    manifest: Manifest
    network: Network
    reference: Reference
    version: int = 0
    """Its number in the model folder; 0 until it is published."""
    sample: bytes = b""
    """Some of its flows, as `Sample.packed` gives them. The first release kept none."""


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in checkpoint.network.state_dict().items()}
    tensors |= {_REFERENCE + name: torch.tensor(array) for name, array in vars(checkpoint.reference).items()}
    weights = safetensors.torch.save(tensors)
    manifest = msgspec.structs.replace(checkpoint.manifest, weights_sha256=hashlib.sha256(weights).hexdigest())
    (folder / WEIGHTS).write_bytes(weights)
    if checkpoint.sample:
        (folder / SAMPLE).write_bytes(checkpoint.sample)
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


def load_checkpoint(folder: Path, version: int = 0) -> Checkpoint:
    manifest = read_manifest(folder)
    try:
        weights = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != manifest.weights_sha256:
            raise CheckpointError(f"{folder}: {WEIGHTS} is truncated or corrupt: it does not match the manifest")
        tensors = safetensors.torch.load(weights)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise CheckpointError(f"{folder}: the weights hold NaN or infinity; train again")
        reference = Reference(**{each.name: tensors.pop(_REFERENCE + each.name).numpy() for each in fields(Reference)})
        network = build_network(manifest.network, len(manifest.scaler.features), manifest.window)
        network.load_state_dict(tensors)
        sample = (folder / SAMPLE).read_bytes() if (folder / SAMPLE).exists() else b""
    except (OSError, InputError) as error:
        raise CheckpointError(f"{folder}: {error}") from error
    except (KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise CheckpointError(f"{folder}: the weights are not those of a {manifest.network}") from error
    features = len(manifest.baseline_scaler.features)
    shapes = ((features,), (features, features), (2, network.norm_channels()))
    if tuple(array.shape for array in vars(reference).values()) != shapes:
        raise CheckpointError(f"{folder}: the reference statistics do not fit the network")
    if np.linalg.eigvalsh(reference.covariance).min() <= 0:
        raise CheckpointError(f"{folder}: the reference covariance is not positive definite")
    return Checkpoint(manifest, network.eval(), reference, version, sample)
