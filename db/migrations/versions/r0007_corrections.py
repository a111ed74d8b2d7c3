"""Decisions about what is gone: a deleted run, or a testbed's former name."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("decisions", sa.Column("subject", sa.Text))
