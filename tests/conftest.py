from hypothesis import settings

from tests.fixtures.isolation import isolate_process

isolate_process()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
