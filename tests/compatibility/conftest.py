from tests.api import conftest, slots

client, world, project, roll = conftest.client, conftest.world, slots.project, slots.roll
