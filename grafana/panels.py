"""The kinds of panel that the dashboards are made of."""

from collections.abc import Mapping

from grafana_foundation_sdk.builders import common, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.dashboard import ThresholdsConfig
from grafana_foundation_sdk.models import common as choices
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import DataSourceRef, Threshold, ThresholdsMode
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")

type Panel = timeseries.Panel | stat.Panel | heatmap.Panel


def _query(expression: str, legend: str, number: int = 0) -> prometheus.Dataquery:
    query = prometheus.Dataquery().datasource(SOURCE).ref_id(chr(ord("A") + number))
    return query.expr(expression).legend_format(legend)


def graph(
    title: str, description: str, unit: str, queries: Mapping[str, str], stacked: bool = False
) -> timeseries.Panel:
    """`queries` are by their legends."""
    legend = common.VizLegendOptions().show_legend(True).placement(choices.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(choices.TooltipDisplayMode.MULTI)
    panel = timeseries.Panel().title(title).description(description).datasource(SOURCE)
    panel.unit(unit).min(0).line_width(1).span(8).height(8)
    panel.legend(legend.display_mode(choices.LegendDisplayMode.LIST))
    panel.tooltip(tooltip.sort(choices.SortOrder.DESCENDING))
    for number, (name, expression) in enumerate(queries.items()):
        panel.with_target(_query(expression, name, number).range())
    if stacked:
        panel.stacking(common.StackingConfig().mode(choices.StackingMode.NORMAL)).fill_opacity(40)
    return panel


def number(
    title: str, description: str, unit: str, expression: str, bad_from: float | None = None
) -> stat.Panel:
    steps = (
        [Threshold(None, "green"), Threshold(bad_from, "red")]
        if bad_from
        else [Threshold(None, "text")]
    )
    panel = stat.Panel().title(title).description(description).datasource(SOURCE)
    panel.thresholds(ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.unit(unit).span(6).height(4).with_target(_query(expression, title).instant())


def word(title: str, description: str, label: str, expression: str) -> stat.Panel:
    """Shows a label's value."""
    panel = number(title, description, units.NoUnit, expression).text_mode(
        choices.BigValueTextMode.NAME
    )
    return panel.targets([_query(expression, f"{{{{{label}}}}}").instant()])


def heat_map(title: str, description: str, expression: str) -> heatmap.Panel:
    panel = heatmap.Panel().title(title).description(description).datasource(SOURCE)
    # The SDK writes zeros for what is not set here, and those would replace Grafana's defaults.
    colors = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges")
    panel.color(colors.steps(64).exponent(0.5).fill("dark-orange"))
    # A heat map takes its cells' unit from here, and not from the panel's.
    panel.cell_values(heatmap.CellValues().unit(units.RequestsPerSecond))
    panel.y_axis(heatmap.YAxisConfig().unit(units.Seconds)).calculate(False)
    panel.scale_distribution(
        common.ScaleDistributionConfig().type(choices.ScaleDistribution.LINEAR)
    )
    panel.filter_values(heatmap.FilterValueRange().le(1e-9))
    panel.with_target(_query(expression, "{{le}}").format(PromQueryFormat.HEATMAP).range())
    return panel.unit(units.RequestsPerSecond).span(8).height(8)
