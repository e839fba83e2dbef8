package main

func Example() {
	main()
	// Output:
	// order 1, 1 x mug: ada@example.com has 10 points
	// order 2, 2 x mug: grace@example.com has 20 points
	// order 3, 3 x mug: ada@example.com has 40 points
}
