"""Bringing a store of any earlier format up to the present one."""

import sqlalchemy as sql

from glmserve.core.errors import RefusalError
from glmserve.store.schema import FORMAT, store_format

# Another program's `alembic_version` may be in the same database. The format is kept in `store_format`, so Alembic's
# table has a name of its own and lasts only as long as the migration.
VERSION_TABLE = "glmserve_migration"


def stored_format(connection: sql.Connection) -> int:
    """It is 0 for a database that has no store yet."""
    is_new = not sql.inspect(connection).has_table(store_format.name)
    version = 0 if is_new else connection.scalar(sql.select(store_format.c.version)) or 0
    if version > FORMAT:
        raise RefusalError("store_unavailable", f"The store has format {version}, which needs a later glmserve.")
    return version


def migrate(connection: sql.Connection) -> None:
    """The caller holds the write lock. Another server may have done the work while it waited for that."""
    if (version := stored_format(connection)) < FORMAT:
        from alembic import command, config  # slow to import, and seldom needed

        setup = config.Config(attributes={"connection": connection})
        setup.set_main_option("script_location", "glmserve.store:migrations")
        if version:
            command.stamp(setup, str(version))
        command.upgrade(setup, "head")
        connection.exec_driver_sql(f"DROP TABLE {VERSION_TABLE}")
