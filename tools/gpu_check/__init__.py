"""`make gpu-check`: whether training is right and fast on this machine's GPU. It needs no network and no data."""
