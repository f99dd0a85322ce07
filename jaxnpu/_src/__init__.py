"""The implementation. Nothing in here is public: import from `jaxnpu` and its four submodules."""
