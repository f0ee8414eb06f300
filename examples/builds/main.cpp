extern "C" int try_lookup();

int main() { return try_lookup(); }
