"""From labelled flows to a checkpoint."""

import copy
import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import torch

from detector.errors import InputError
from detector.flows.batch import Mark, iso_time
from detector.flows.labels import LabelledFlows
from detector.flows.scaler import ScalerKind
from detector.flows.vocabulary import SLOTS
from detector.inference.scorer import choose_device
from detector.models.checkpoint import Checkpoint, load_checkpoint
from detector.models.folder import ModelFolder
from detector.models.manifest import MANIFEST
from detector.models.sample import Sample
from detector.networks import DEFAULT_NETWORK, FlowNetwork, blueprint_named, build_network
from detector.networks.network import RecipeName, without_norm_layers
from detector.networks.set_net import SetNet
from detector.windows.table import WINDOW, Key
from producers.playlist import Playlist
from training.episodes.flow_pool import FlowPool, families_of
from training.episodes.loop import fit_in_episodes
from training.fitting.batches import WindowSet
from training.fitting.calibration import calibrate
from training.fitting.corpus import gather, labelled, split
from training.fitting.loop import RECIPES, Progress, Recipe, fit, recalibrate_gate
from training.fitting.sample import sample_of
from training.fitting.scaling import fit_context_scaler, fit_scaler, measurements_in, scale_all
from training.fitting.seen import seen_by

log = logging.getLogger(__name__)

_FINE_TUNING_RATE = 0.25


@dataclass(frozen=True)
class TrainingPlan:
    """What is left at None comes from the parent, or else from the network's blueprint."""

    network: str | None = None
    key: Key | None = None
    seed: int = 42
    epochs: int | None = None
    features: Literal["all", "slots"] | None = None
    scaler: ScalerKind | None = None
    recipe: RecipeName | None = None
    device: str = "auto"
    parent: str | Path | None = None
    """A checkpoint to fine-tune, or a model folder for the version that serves."""

    def __post_init__(self) -> None:
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"--epochs takes 1 or more, not {self.epochs}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"--seed takes a whole number from 0, not {self.seed}")
        if self.parent and (self.features or self.scaler):
            raise InputError("--from keeps the checkpoint's features and scaler; leave --features and --scaler out")
        blueprint_named(self.network or DEFAULT_NETWORK)
        choose_device(self.device)


def train(playlist: Playlist, plan: TrainingPlan, progress: Progress = lambda share, news: None) -> Checkpoint:
    return train_on(playlist, playlist.rows, [file.name for file in playlist.files], plan, progress)


def train_on(
    played: Iterable[LabelledFlows | Mark], most_flows: int, names: list[str], plan: TrainingPlan, progress: Progress
) -> Checkpoint:
    """`names` say where the flows came from."""
    parent = parent_of(plan)
    name = parent.manifest.network if parent else plan.network or _default_network(plan)
    key = plan.key or (parent.manifest.key if parent else "sensor")
    blueprint = blueprint_named(name)
    wanted = parent.manifest.scaler.features if parent else plan.features or blueprint.features
    untrained = build_network(name, len(SLOTS if isinstance(wanted, str) else wanted), WINDOW)
    if not untrained.norm_layers():
        log.warning("%s", without_norm_layers(name))
    _check_fits(plan, name, isinstance(untrained, SetNet))
    judges_flows = isinstance(untrained, FlowNetwork | SetNet)
    corpus = labelled(gather(played, key, most_flows, majority=0 if judges_flows else 0.5))
    training, validation = split(corpus, plan.seed)

    present = measurements_in(corpus.values, corpus.own)
    own = [each for each in corpus.own if each in present]
    slots = SLOTS if plan.features else (*SLOTS, *own)  # only `--features slots` keeps a network to the slots alone
    features = {"all": present, "slots": slots}.get(str(wanted), wanted)
    if not set(features) & set(present):
        raise InputError(f"these flows measure none of the features that {name} reads")
    if unread := [each for each in own if each not in features]:
        log.warning("this %s does not read %s, so only novelty does", name, ", ".join(unread))
    kind = plan.scaler or blueprint.scaler
    if parent:
        scaler = parent.manifest.scaler
    elif isinstance(untrained, SetNet):
        scaler = fit_context_scaler(corpus.values, training.flow_rows(), features, corpus.own)
    else:
        scaler = fit_scaler(corpus.values, training.flow_rows(), kind, features, corpus.own)
    device = choose_device(plan.device)
    scaled = scale_all(corpus.values, scaler, corpus.own).to(device)
    sets = WindowSet(scaled, training), WindowSet(scaled, validation)

    recipe = _recipe(RECIPES[plan.recipe or blueprint.recipe], plan)
    with seeded(plan.seed, device):
        network = copy.deepcopy(parent.network) if parent else build_network(name, len(scaler.features), WINDOW)
        families: tuple[str, ...] = ()
        if isinstance(network, SetNet):
            families = families_of(training, parent.manifest.families if parent else ())
            fit_in_episodes(network.to(device), FlowPool.of(training, scaler, families), recipe, plan.seed, progress)
            best_epoch = recipe.epochs
        else:
            best_epoch = fit(network.to(device), *sets, recipe, progress)
    recalibrate_gate(network, sets[1])
    sample = Sample(sample_of(training), sample_of(validation))
    return with_record(
        replace(calibrate(name, network, scaler, key, *sets, families), sample=sample.packed()),
        seed=plan.seed,
        recipe=asdict(recipe),
        best_epoch=best_epoch,
        windows=len(training.windows),
        files=names,
        seen=[*(seen_by(parent.manifest) if parent else []), *corpus.seen],
        flows_by_source=corpus.sources,
        parent_sha256=parent and parent.manifest.weights_sha256,
    )


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def with_record(checkpoint: Checkpoint, **record: Any) -> Checkpoint:
    manifest = msgspec.structs.replace(checkpoint.manifest, created=iso_time(time.time_ns() // 1000), training=record)
    return replace(checkpoint, manifest=manifest)


def _default_network(plan: TrainingPlan) -> str:
    """A recipe or a scaler that the default cannot take means the network that they were made for."""
    return DEFAULT_NETWORK if _suits_episodes(plan) else "h-net"


def _suits_episodes(plan: TrainingPlan) -> bool:
    return plan.recipe in (None, "episodes") and plan.scaler in (None, "log")


def _check_fits(plan: TrainingPlan, name: str, is_episodic: bool) -> None:
    if is_episodic and not _suits_episodes(plan):
        raise InputError(f"{name} is trained in episodes, on logarithms; leave --recipe and --scaler out")
    if plan.recipe == "episodes" and not is_episodic:
        raise InputError(f"--recipe episodes is for set-net, not for {name}")


def _recipe(recipe: Recipe, plan: TrainingPlan) -> Recipe:
    rate = recipe.learning_rate * (_FINE_TUNING_RATE if plan.parent else 1)
    return replace(recipe, epochs=plan.epochs or recipe.epochs, learning_rate=rate)


def parent_of(plan: TrainingPlan) -> Checkpoint | None:
    if plan.parent is None:
        return None
    path = Path(plan.parent)
    path = path.parent if path.is_file() else path
    parent = load_checkpoint(path) if (path / MANIFEST).exists() else ModelFolder(path).load()
    if parent.manifest.is_baseline:
        raise InputError(f"{path}: a baseline has no classifier to fine-tune")
    if plan.network not in (None, parent.manifest.network):
        raise InputError(f"{path}: is a {parent.manifest.network}, not a {plan.network}; leave --model out")
    return parent
