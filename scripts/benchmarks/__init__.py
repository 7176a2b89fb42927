"""The parts of scripts/benchmark.py. Each prints ratios from one run, and says whether they meet their targets."""
