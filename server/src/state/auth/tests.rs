//! Tests of users, roles and the permission check.
