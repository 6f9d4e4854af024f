"""The daemon's log lines."""

import logging


def configure_logging(log_format: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
