"""The same clouds through whichever peers are installed: pip install cgal open3d-cpu pymeshlab magic-impute.

All but Open3D are under the GPL, and none is a dependency.
"""

import importlib
import os
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

from rmlop_dask import metrics
from scripts.benchmarks.clouds import Torus
from scripts.benchmarks.timing import Bench
from scripts.tables import Row

_NORMAL_NEIGHBORS = 30


def peers(bench: Bench) -> Iterator[Row]:
    """Seconds and scores, in output spacings, beside other tools."""
    surfaces = {"CGAL WLOP": ("CGAL", _wlop), "Open3D Poisson": ("open3d", _open3d)}
    surfaces["MeshLab Poisson"] = "pymeshlab", _meshlab
    races = [(Torus(bench.rows(10**5)), surfaces), (Torus(bench.rows(10**6)), surfaces)]
    for torus, rivals in [*races, (Torus(bench.rows(10**5), 256), {"MAGIC": ("magic", _magic)})]:
        points = torus.load(bench.folder)
        ours, result = bench.repair(points, torus.balls, torus.n_points)
        runs = {"rmlop-dask": (ours, result.points)}
        for name, (module, peer) in rivals.items():
            try:
                importlib.import_module(module)
            except ImportError as error:
                print(f"{name} is left out: {error}", file=sys.stderr)
            else:
                runs[name] = bench.best(partial(peer, points, torus))
        for name, (seconds, output) in runs.items():
            figures = metrics.score(output, torus.shape, holes=torus.balls)
            yield {
                "Cloud": f"{torus.rows:,} in R^{torus.columns}",
                "Tool": name,
                "Seconds": seconds,
                "Ratio": seconds / ours,
                **{key: figures.get(key) for key in ("error", "gap", "uneven", "fill_error", "fill_gap")},
            }


def _depth(torus: Torus) -> int:
    """The octree depth whose cells are about an output spacing wide."""
    return round(float(np.log2(3.1 / torus.spacing)))


def _wlop(points: np.ndarray, torus: Torus) -> np.ndarray:
    from CGAL.CGAL_Point_set_3 import Point_set_3
    from CGAL.CGAL_Point_set_processing_3 import wlop_simplify_and_regularize_point_set as wlop

    given, made = Point_set_3(), Point_set_3()
    given.insert_range(points.ravel())
    wlop(given, made, 100 * torus.n_points / torus.rows, 2.2 * torus.spacing, 35, True)
    return np.array([[point.x(), point.y(), point.z()] for point in made.points()])


def _open3d(points: np.ndarray, torus: Torus) -> np.ndarray:
    from open3d import geometry, utility

    cloud = geometry.PointCloud(utility.Vector3dVector(points))
    cloud.estimate_normals(geometry.KDTreeSearchParamKNN(_NORMAL_NEIGHBORS))
    cloud.orient_normals_consistent_tangent_plane(10)
    surface = geometry.TriangleMesh.create_from_point_cloud_poisson(cloud, depth=_depth(torus))[0]
    return np.array(surface.sample_points_poisson_disk(torus.n_points).points)


def _meshlab(points: np.ndarray, torus: Torus) -> np.ndarray:
    import pymeshlab

    layers = pymeshlab.MeshSet()
    layers.add_mesh(pymeshlab.Mesh(vertex_matrix=points))
    layers.compute_normal_for_point_clouds(k=_NORMAL_NEIGHBORS)
    layers.generate_surface_reconstruction_screened_poisson(depth=_depth(torus), threads=os.cpu_count())
    layers.generate_sampling_poisson_disk(samplenum=torus.n_points)
    return np.array(layers.current_mesh().vertex_matrix())


def _magic(points: np.ndarray, torus: Torus) -> np.ndarray:
    """It only denoises. The rows are in random order, so the first are a random subset."""
    from magic import MAGIC

    diffused = MAGIC(knn=15, t=2, random_state=0, verbose=0).fit_transform(points, genes="all_genes")
    return np.asarray(diffused)[: torus.n_points]
