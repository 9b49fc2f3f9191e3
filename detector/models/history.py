"""Each version of a model folder with its parent, its data and its fate."""

from typing import Any

from detector.errors import CheckpointError
from detector.models.fate import fate_of
from detector.models.folder import ModelFolder
from detector.models.manifest import Manifest, read_manifest


def history_of(folder: ModelFolder, is_thorough: bool = False) -> list[dict[str, Any]]:
    """Oldest first. Only when `is_thorough` are the weights loaded, which takes PyTorch."""
    manifests: dict[int, Manifest] = {}
    rows: dict[int, dict[str, Any]] = {}
    for version in folder.versions():
        try:
            manifests[version] = (
                folder.load(version).manifest if is_thorough else read_manifest(folder.path_of(version))
            )
        except CheckpointError as error:
            rows[version] = {"version": version, "status": "refused", "fault": str(error)}
    serving = next((version for version in folder.candidates() if version in manifests), None)
    by_digest = {manifest.weights_sha256: version for version, manifest in manifests.items()}
    for version, manifest in manifests.items():
        fate = fate_of(folder.path_of(version))
        made = manifest.training
        rows[version] = {
            "version": version,
            "status": "serving" if version == serving else "ready" if folder.may_serve(version) else "held",
            **{name: getattr(manifest, name) for name in ("network", "key", "created", "validation")},
            "parent": by_digest.get(made.get("parent_sha256") or ""),
            "data": made.get("files", []),
            "flows": sum(made.get("flows_by_source", {}).values()),
            "fate": fate.outcome if fate else "published",
            "reasons": fate.reasons if fate else [],
        }
    return [rows[version] for version in sorted(rows)]
