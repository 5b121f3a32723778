from support import run_command


def test_the_example_checks_its_gradient_and_trains():
    result = run_command("examples/custom_op.py")
    assert result.returncode == 0, result.stderr
    error, scale = (float(line.split(": ")[1]) for line in result.stdout.splitlines())
    assert 0 < error < 1e-3
    assert abs(scale - 3) < 1e-2
