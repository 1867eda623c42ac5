from typer.testing import CliRunner

from cmgf.cli import app


def test_the_demo_prints_its_table_and_says_where_its_figures_are(tmp_path):
    result = CliRunner().invoke(app, ["demo", "-o", str(tmp_path)], catch_exceptions=False)
    cells = [line.split("│") for line in result.output.splitlines() if line.startswith("│")]
    divergences = {row[1].strip(): float(row[2]) for row in cells}
    order = ["with replay", "Laplace (batch)", "moment matching", "Gauss-Hermite 5", "UKF", "EKF"]
    assert sorted(divergences, key=divergences.get) == order
    assert str(tmp_path) in result.output
    assert len([path for path in tmp_path.glob("*.png") if path.stat().st_size > 10_000]) == 3
