"""CPU per request as bars, in an SVG that reads on a light or a dark page."""

from benchmarks.speed.compare import Results
from benchmarks.speed.load import WORKLOADS

COLOURS = {"Bare relay": "#8b949e", "Ecluse": "#1f9d8b", "LiteLLM": "#d9822b"}
LEFT, BARS, ROW, GAP = 200, 430, 20, 14


def chart(results: Results) -> str:
    shapes, y = (
        ['<text x="0" y="16" font-weight="bold">CPU per request, 32 clients (each workload to its own scale)</text>'],
        34,
    )
    for workload in WORKLOADS:
        row = {name: f.cpu_ms for name, f in results[workload.name, 32].items() if name in COLOURS}
        shapes.append(f'<text x="0" y="{y + 13}" font-weight="bold">{workload.name}</text>')
        for name, cpu in row.items():
            width = max(1.5, BARS * cpu / max(row.values()))
            shapes.append(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>')
            shapes.append(f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="{ROW - 4}" fill="{COLOURS[name]}"/>')
            shapes.append(f'<text x="{LEFT + width + 6:.0f}" y="{y + 13}">{cpu:.2f} ms</text>')
            y += ROW
        y += GAP
    style = 'font-family="sans-serif" font-size="13" fill="#768390"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{y}" {style}>', *shapes, "</svg>\n"]
    )
