from convtrack.cli import convkit

if __name__ == "__main__":  # Dask's local workers import this file again
    convkit()
