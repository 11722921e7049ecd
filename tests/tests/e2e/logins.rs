//! What a person's login may and may not do.
