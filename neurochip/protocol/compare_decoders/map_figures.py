"""Figures of local models: a self-organizing map of the activity, and the experts' regions."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from neurochip.decoders import SOM, LocalDecoder, LVQDecoder, MixtureOfExperts
from neurochip.decoders.checks import Array
from neurochip.protocol.compare_decoders.results import OfflineScores
from neurochip.report.content import Section, add_curve
from neurochip.report.page import GRAY, house_style, new_figure

MAX_MAP_SIZE = 8
MAX_POINTS = 4000
MAX_COLORED_EXPERTS = 8


def create_map_sections(scores: OfflineScores) -> list[Section]:
    """Return the sections for those decoders of the last fold that are local models."""
    sections: list[Section] = []
    for name, result in scores.results.items():
        if not isinstance(decoder := result.decoder, LocalDecoder | LVQDecoder):
            continue
        states = decoder.project_counts(scores.counts)
        states = np.pad(states, [(0, 0), (0, int(states.shape[1] == 1))])
        if not sections:
            text = (
                f"A map of the last fold's training rows, in the projection of {name}. Each cell "
                "shows the held-out rows that are nearest to it, and is blank if there are none."
            )
            figure = _draw_map(scores, states)
            sections.append(Section("Self-organizing map", text, figure, name="map"))
        if isinstance(decoder.model_, MixtureOfExperts):
            text = (
                f"Held-out bins, colored by the expert of {name} with the largest gate weight. "
                f"The {MAX_COLORED_EXPERTS} experts whose bins hold the most output variance have "
                "a color; the others are light gray."
            )
            figure = _draw_experts(scores, name, states, decoder.model_)
            sections.append(Section("Expert regions", text, figure, name=f"experts_{name}"))
    return sections


@house_style()
def _draw_map(scores: OfflineScores, states: Array) -> Figure:
    train, test, _ = scores.splits[-1]
    size = int(np.clip(np.sqrt(len(test) / 2), 3, MAX_MAP_SIZE))
    som = SOM((size, size)).fit(states[_subsample_rows(train)])
    cells, targets, names = som.predict(states[test]), scores.targets[test], scores.target_names[:2]
    figure, ((projection, *panels),) = new_figure(1, 1 + len(names), height_in=3.4)
    x, y = states[_subsample_rows(test), :2].T
    projection.scatter(x, y, s=4, color=GRAY, alpha=0.4, lw=0)
    add_curve(figure, "map_rows", row=_subsample_rows(test), axis_1=x, axis_2=y)
    x, y = som.cluster_centers_[:, :2].T
    for lines in (grid := np.reshape([x, y], (2, size, size)), grid.mT):
        projection.plot(*lines, color="C0", lw=0.8, marker="o", ms=2)
    projection.set(title="The map, on two axes of the projection", xlabel="Axis 1", ylabel="Axis 2")
    for column, (panel, name) in enumerate(zip(panels, names, strict=True)):
        values = np.full(size * size, np.nan)  # for labels, the index among the sorted test labels
        for cell in np.unique(cells):
            if scores.is_classification:
                labels, label_counts = np.unique(targets[cells == cell], return_counts=True)
                mode = labels[label_counts.argmax()]
                values[cell] = np.unique(targets).searchsorted(mode)
                panel.text(cell % size, cell // size, str(mode)[:8], ha="center", va="center")
            else:
                values[cell] = targets[cells == cell, column].mean()
        add_curve(figure, "map_cells", output=name, axis_1=x, axis_2=y, value=values)
        colormap, statistic = ("Set3", "Modal") if scores.is_classification else ("viridis", "Mean")
        image = panel.imshow(values.reshape(size, size), cmap=colormap)
        panel.set(title=f"{statistic} {name[:24]}", xticks=[], yticks=[])
        if not scores.is_classification:
            figure.colorbar(image, ax=panel, shrink=0.8)
    return figure


@house_style()
def _draw_experts(
    scores: OfflineScores, name: str, states: Array, mixture: MixtureOfExperts
) -> Figure:
    rows, outputs = _subsample_rows(scores.splits[-1].test), scores.target_names
    experts, targets = mixture.compute_activity(states[rows]).argmax(axis=1), scores.targets[rows]
    # Experts are ranked by the standardized output energy of their rows.
    energy = (((targets - targets.mean(axis=0)) / targets.std(axis=0)) ** 2).sum(axis=1)
    rank = np.argsort(np.argsort(-np.bincount(experts, energy)))[experts]
    palette = np.array([*(f"C{index}" for index in range(MAX_COLORED_EXPERTS)), "#dddddd"])
    order = np.argsort(-rank)
    rows, targets, rank = rows[order], targets[order], rank[order]
    style: dict[str, Any] = {"c": palette[np.minimum(rank, MAX_COLORED_EXPERTS)], "s": 12, "lw": 0}
    figure, ((projection, output),) = new_figure(1, 2, height_in=4.2)
    x, y = states[rows, :2].T
    projection.scatter(x, y, **style)
    projection.set(title="In the projection", xlabel="Axis 1", ylabel="Axis 2")
    output_x, label = (targets[:, -2], outputs[-2]) if len(outputs) > 1 else (rows, "Bin")
    output.scatter(output_x, targets[:, -1], **style)
    output.set(title="In the actual output", xlabel=label[:24], ylabel=outputs[-1][:24])
    columns = {"axis_1": x, "axis_2": y, "output_x": output_x, "output_y": targets[:, -1]}
    add_curve(figure, "experts", decoder=name, row=rows, expert_rank=rank, **columns)
    return figure


def _subsample_rows(rows: Any) -> Any:
    return rows[:: len(rows) // MAX_POINTS + 1]
