from .cli import convtrack

if __name__ == "__main__":  # Dask's local workers import this file again
    convtrack()
