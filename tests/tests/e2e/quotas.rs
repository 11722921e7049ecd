//! One user cannot use up the file store, the queue or the queries.
