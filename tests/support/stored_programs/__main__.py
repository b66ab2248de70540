from tests.support.stored_programs import PATH_OF_THIS_RELEASE, store

store(PATH_OF_THIS_RELEASE)
