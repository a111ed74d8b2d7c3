"""Workloads, what a profile says beyond its ops' means, and two more flags of a result.

What is stored already has no workload, and neither flag.
"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table in ("runs", "incidents"):
        op.add_column(table, sa.Column("workload", sa.Text, nullable=False, server_default=""))
    for flag in ("unverified", "off_stream"):
        column = sa.Column(flag, sa.Boolean, nullable=False, server_default=sa.false())
        op.add_column("results", column)
    op.create_table(
        "profiles",
        sa.Column(
            "run_id", sa.Integer, sa.ForeignKey("runs.id"), primary_key=True, autoincrement=False
        ),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
