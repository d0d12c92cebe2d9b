"""Sessions, and the executors behind them."""
