"""`python -m jaxnpu`."""

from jaxnpu._src.cli.main import main

if __name__ == "__main__":
    main()
