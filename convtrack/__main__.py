from .cli import main

if __name__ == "__main__":  # Dask's local workers import this file again
    main()
