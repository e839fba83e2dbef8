version: "2"
sql:
  - engine: postgresql
    schema: ../../internal/story/schema.sql
    queries: queries.sql
    gen:
      go:
        package: queries
        out: .
        sql_package: pgx/v5
