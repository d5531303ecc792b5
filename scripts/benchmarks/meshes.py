"""What a mesh costs beside the repair of its points."""

import json
from collections.abc import Iterator
from typing import Any

from scripts.benchmarks.clouds import Torus
from scripts.benchmarks.timing import Bench, rmlop, watch

_STAGES = ("sheets", "faces", "seams", "wind", "normals", "write_mesh")


def meshes(bench: Bench) -> Iterator[dict[str, Any]]:
    """Repair with --mesh and --normals, from zarr to zarr, to as many points, on two workers of 1.5 GB."""
    for rows in map(bench.rows, (10**5, 10**6, 10**7)):
        output, log = bench.folder / "meshed.zarr", bench.folder / "summary.json"
        options = "--force", "--mesh", "--normals", "--json", "--workers", 2, "--memory-limit", "1.5GB"
        figures = watch(rmlop("repair", Torus(rows).write(bench.folder), output, *options), None, log)
        summary = json.loads(log.read_text())
        meshing = sum(summary["seconds"][stage] for stage in _STAGES)
        yield {
            "Points": f"{summary['counts']['output']:,}",
            "Faces": f"{summary['counts']['faces']:,}",
            "Chunks": summary["estimates"]["chunks"],
            "Repair, s": sum(summary["seconds"].values()) - meshing,
            "Mesh, s": meshing,
            "Worker peak, MB": figures["worker peak MB"],
            "Coordinator peak, MB": figures["coordinator peak MB"],
        }
