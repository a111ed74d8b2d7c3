"""Experiments, and what they showed of incidents."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "experiments",
        sa.Column("uid", sa.Text, primary_key=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("resume_key", sa.Text),
        sa.Column("outline", sa.JSON, nullable=False),
        sa.Column("record", sa.JSON, nullable=False),
    )
    op.create_table(
        "attributions",
        sa.Column(
            "incident",
            sa.Integer,
            sa.ForeignKey("incidents.number"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("records", sa.JSON, nullable=False),
    )
