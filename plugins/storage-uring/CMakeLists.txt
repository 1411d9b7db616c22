spillway_plugin(storage-uring LINK ${URING_ARCHIVE})
