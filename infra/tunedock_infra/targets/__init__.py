"""Where a stack's models run. Each target is a package that meets `loading.Target`."""
