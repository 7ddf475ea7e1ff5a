"""JupyterLab's Dask panel, dask-labextension."""
