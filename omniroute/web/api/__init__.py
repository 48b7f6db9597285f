"""The routes under /api, one module a subject. Each calls the same operation as the tools do."""
